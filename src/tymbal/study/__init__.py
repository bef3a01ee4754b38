"""Steps of the study that span packages."""
