"""Which trial comes next and when it stops: Optuna decides, Tune schedules, the journal records."""
