"""A worker's place among its peers: its lease, and the claiming and handing over of calls and jobs."""
