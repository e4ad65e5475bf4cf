"""Drains and rollouts on virtual time: the real handover and engine, in a model of a cluster.

store.py        the objects, and watches that lag
kubernetes.py   admission, the scheduler, the kubelets, slices and budgets
controllers.py  Deployments, ReplicaSets, StatefulSets, DaemonSets and an imitation of Argo Rollouts
traffic.py      kube-proxy, the load balancers and the provider
replicas.py     two replicas of lbsync, and the API as they use it
drainers.py     who asks for evictions, and at what pace
judge.py        what must hold
site.py         all of those around one application
history.py      one random history, played with handover and without
"""
