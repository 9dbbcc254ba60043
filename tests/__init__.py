from unida_d2 import register_all

register_all()  # before any test file imports Detectron2
