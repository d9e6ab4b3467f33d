"""Jobs as pods. `backend` is the way in."""
