# @package data.manifest
# The sources of data=aerial. OWNER/NAME is a repository on GitHub. The files under data.root are derived from
# those originals, and the checksums are of these files. For a directory, the checksum is the output of
#   find * -name '*.jpg' | LC_ALL=C sort | xargs -d '\n' sha256sum | sha256sum
# ‡ The copy states no terms. These are the owner's terms as recalled, and are not verified.
california:
  path: naip-california
  origin: USDA NAIP, from jonathanventura/urban-tree-detection-data
  terms: CC BY 4.0
  sha256: a4647d7d611d4e50ecef8122398dd6183c0260fe3b52c60c99f6548107b74ef2
iowa:
  path: naip-iowa
  origin: USDA NAIP, from lbborkowski/wind-turbine-detector
  terms: none recorded for this copy
  sha256: 66d305021ff42f0afa4c788a06d2ac376310e2071766d9f0cbb5fd896b1adb7e
wajima:
  path: dates/wajima
  origin: Geospatial Information Authority of Japan (GSI), modified; from m-kunugi/noto_earthquake
  terms: GSI's terms are reported to be compatible with CC BY 4.0
  sha256: 3a95cb37a02f378613706901b39cbbbd4f7f312268aa4d51003fb6e758e3c844
dakota:
  path: dates/dakota
  origin: USDA NAIP, from opengeos/data
  terms: none recorded for this copy
  sha256: f712bc7310ea25aecc31e1ddaf74eb016fb08b91b11863e2aab3af223574ec5d
birgisch:
  path: maps/birgisch.tif
  origin: © swisstopo, from nicpitsch/swissimage-maptiles
  terms: swisstopo's open-data terms ask for this credit; the copy states no terms of its own
  sha256: 51681e33b2db978f649ed99fa145bb34be3c2d0087cf3249b4235c85122935bb
ftan:
  path: maps/ftan.tif
  origin: © swisstopo, from nicpitsch/swissimage-maptiles
  terms: swisstopo's open-data terms ask for this credit; the copy states no terms of its own
  sha256: 32e2d45e1c82e96e1e4181dc7ba887009c2a00ae17cec512b5dcf2bad925a3e9
lapunt:
  path: maps/lapunt.tif
  origin: © swisstopo, from nicpitsch/swissimage-maptiles
  terms: swisstopo's open-data terms ask for this credit; the copy states no terms of its own
  sha256: 56dbd9f6b1492f0b51871ddd90f7d4d37c58d8b085c8ac820debeb89f5857605
namie:
  path: maps/namie.tif
  origin: © Namie Town, DRONE BIRD
  terms: CC BY 4.0
  sha256: 981e0fee337677167a95e4789a2d5adc74a1a1f1904fd6946aee429c52b8f89d
banepa:
  path: maps/banepa.tif
  origin: OpenAerialMap, from hotosm/fAIr-models
  terms: CC BY 4.0
  sha256: 63ef3e54c07b122e23e7adaa20096754fab7339b89470b49938c77da32c1f208
pardubice:
  path: sites/pardubice
  origin: © ČÚZK, from bondyfan/AmongTheCity
  terms: CC BY 4.0
  sha256: 5dbc68cd3732d2e9f5cf65a3023afb3fe1aaffb84c4945240e59d78250182a3c
massachusetts:
  path: sites/massachusetts
  origin: MassGIS, through the Massachusetts Roads set (Mnih 2013), from parth1620/Road_seg_dataset
  terms: public records ‡
  sha256: a0c3018733cfe65899324392e4bbe0f24d4680127ca1cd52d171f82a22a204e5
dubai:
  path: sites/dubai
  origin: MBRSC and Humans in the Loop, from Kaarti22/satellite-imagery
  terms: CC0 ‡
  sha256: 038df70fa382338243e4ec2b353f0125954af0008062236de004006ddae7df2c
south_tyrol:
  path: sites/south-tyrol
  origin: Autonome Provinz Bozen, from ThoAus/yolo_aerial_image_segmentation
  terms: CC0 or CC BY 4.0 ‡
  sha256: cceb8b487ab2e5f649ce043c51bf781a9ecc3801bf62a2ba43760e1ca696bc03
swiss:
  path: sites/swiss-more
  origin: © swisstopo, from nicpitsch/swissimage-maptiles
  terms: swisstopo's open-data terms ask for this credit; the copy states no terms of its own
  sha256: 0465a211d9e358ed45e3332cc796b858ae0b98d75362af784fa28dad794bc674
