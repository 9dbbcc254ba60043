"""Labels that are images: class masks, instance label images, and one mask per object."""
