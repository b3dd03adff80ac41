"""One process of a run that is trained on several. torchrun starts it:

torchrun --nproc-per-node=4 -m nbhelpers.worker STUDY_DIR MODEL ['{"seed": 1, "epochs": 3}']
"""

import json
import sys

from nbhelpers.study import Study


def main(study_dir: str, model: str, options: str = "{}") -> None:
    study = Study.open(study_dir)
    job = study._job(model, **json.loads(options))
    if not job.finished():
        job.carry_out(study._material)


if __name__ == "__main__":
    main(*sys.argv[1:])
