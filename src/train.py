"""Train one network, or a sweep: python -m src.train potential=linf"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # This checkout's code comes first, whichever copy of mirrorlab is installed.
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    # The workers of a Hydra launcher are new processes.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
    from mirrorlab.app.commands.train import train

    train(sys.argv[1:])
