"""The user's own code, named in the recipe as `my.module:name`. That module is looked for in the project first."""
