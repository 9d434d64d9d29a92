"""`teacher_merge`: a domain's records, taken through the rules of cleaning and of selection in order."""
