"""The report: one offline HTML page with a study's figures and tables, the papers' claims, and the provenance."""
