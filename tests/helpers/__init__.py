"""What several files of tests share. No file of tests imports another."""
