"""The parts of the pytest plugin that are loaded only once there is a spec."""
