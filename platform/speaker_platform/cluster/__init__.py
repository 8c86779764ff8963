"""Starting a cluster with `ray up`, finding it again and running commands on its head."""
