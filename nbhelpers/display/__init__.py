"""What people see: plots, the heat map and the widget."""
