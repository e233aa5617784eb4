"""The public reference data. It lies outside the project, so the tests that read it may be skipped."""

from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="../shared/data is absent")
