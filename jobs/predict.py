"""`spark-submit jobs/predict.py` takes the flags of `sparkid3 predict`."""

import sys

from sparkid3.cli import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]], prog_name="sparkid3")
