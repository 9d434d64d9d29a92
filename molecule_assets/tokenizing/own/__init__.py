"""A model's own Jinja chat template, as examples with a loss mask. No template is known by its name."""
