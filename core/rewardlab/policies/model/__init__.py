"""A local language model as a policy. Only this package and `training` import torch."""
