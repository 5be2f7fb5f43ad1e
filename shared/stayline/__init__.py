"""What gateways, workers and users share. `stayline.client` is public; the other modules are not."""
