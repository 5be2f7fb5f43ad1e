"""The routes under /v1/audio. A worker does their work, as a job."""
