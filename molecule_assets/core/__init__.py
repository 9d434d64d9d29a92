"""What every room uses: records and columns, errors, printing, and hiding what must not be shown."""
