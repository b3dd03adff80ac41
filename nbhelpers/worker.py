"""One process of a run that is trained on several. torchrun starts it:

torchrun --nproc-per-node=4 -m nbhelpers.worker STUDY_DIR MODEL ['{"seed": 1, "epochs": 3}']
"""

import json
import os
import sys

from torch import distributed

from nbhelpers.study.study import Study


def main(study_dir: str, model: str, options: str = "{}") -> None:
    study, asked = Study.open(study_dir), json.loads(options)
    how = {key: asked.pop(key) for key in ("name", "again", "scratch") if key in asked}
    study.trainer(study.request(model, **asked), **how).ensure()
    if distributed.is_initialized():  # left open, the group can abort a process that has done its work
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
    # While Python shuts down, a thread of torch's can abort the process. torchrun would then kill the first
    # process, which may not have saved the run yet.
    sys.stdout.flush()
    os._exit(0)
