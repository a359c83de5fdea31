name: elastic_net
_target_: mirrorlab.ElasticNet
l1: 1.0
