"""What must outlive the supervisor: launches, unread mail, leases, spending and good settings."""
