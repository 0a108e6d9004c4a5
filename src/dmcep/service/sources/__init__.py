"""Where frames come from: folders, videos and cameras."""
