"""Makes the schedule that a search has decided on."""
