"""`stayline bench chaos`: live calls on a deployment that is being broken, checked sample for sample."""
