"""Every experiment in one run, and one page that holds each claim against what this machine does."""
