"""The rewriters. Each is a file here whose `plan` says what the recipe asks of it, and one line in `REWRITERS`."""

from molecule_assets.cleaning.rewriters import boilerplate, patterns, pii, user_rewrite

# In the order in which they see a record. Personal data goes last, so that no other rewriter can bring any back.
REWRITERS = (boilerplate.plan, patterns.plan, user_rewrite.plan, pii.plan)
SPEECH_REWRITERS = (pii.plan,)
