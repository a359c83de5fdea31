"""Run the GPU checks and measurements, and write published/."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # This checkout's code comes first, whichever copy of mirrorlab is installed.
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    from mirrorlab.app.commands.publish import main

    main()
