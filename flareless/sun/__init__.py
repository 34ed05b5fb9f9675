"""The field's own rules: times, GOES classes, region numbers, quality cuts and what a flare list covers."""
