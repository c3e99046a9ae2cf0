from geoloc.cli.extras import run_training

if __name__ == "__main__":
    run_training()
