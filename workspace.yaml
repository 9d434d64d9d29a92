load_from:
  - python_module: molecule_assets.definitions
