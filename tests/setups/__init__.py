"""Training set-ups as users write them, valid and mistaken. frameworks/suites/setups_suite.py runs them."""
