"""How workers share the work: each one's lease, and the claiming and handing over of calls and jobs."""
