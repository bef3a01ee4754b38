"""File-level steps that span packages, shared by the commands and the study."""
