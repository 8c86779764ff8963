"""Train, validation and test: by speaker, unless the task or the user asks otherwise."""
