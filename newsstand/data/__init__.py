"""Plain records and their validation: no models and no I/O."""
