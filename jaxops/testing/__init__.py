from jaxops.testing.gradients import check_grad
from jaxops.testing.gradients.findings import *
