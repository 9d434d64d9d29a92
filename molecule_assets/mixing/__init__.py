"""The training stream, as a pure function of position. It needs numpy alone, so `plan` and `trace` share it."""
