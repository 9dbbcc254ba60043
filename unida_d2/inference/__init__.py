"""Running a trained model on pictures, folders and video."""
