"""The user's own code, named in the recipe as `my.module:name` and looked for in the project's folder first."""
