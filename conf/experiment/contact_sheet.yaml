# @package _global_
# Trains nothing: saves a contact sheet of the augmentation on the chosen data.
job: geoloc.training.pairs.contact_sheet.save_contact_sheet
