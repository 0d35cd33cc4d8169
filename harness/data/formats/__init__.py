"""Each benchmark's file as its makers distribute it, turned into rows of `video_id`, `task`, `text` and `label`."""
