"""The check of gputop on a real GPU. It changes no setting, and imports only what gputop itself needs."""
