# Your own pictures, in one folder for each class under data.root. docs/data.md lists the settings.
name: folder
