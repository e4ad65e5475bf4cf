"""Real packets through HAProxy and kube-proxy, during node maintenance. See README.md."""
