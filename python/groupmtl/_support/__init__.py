"""What every layer uses: threads, progress, the native module, types and checks of parameters."""
