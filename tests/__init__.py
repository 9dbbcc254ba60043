from unida_d2.utils.compat import import_detectron2

import_detectron2()  # before any test file imports it
