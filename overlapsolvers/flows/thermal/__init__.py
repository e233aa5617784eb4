"""Low-Mach flow of a gas whose density follows its temperature."""
