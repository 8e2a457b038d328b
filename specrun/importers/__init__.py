"""Programs from what users already have. Each importer is loaded only when it is used."""
