val: images/val
names:
- fastener
- washer_miss
- strip_miss
- strip_loose
- nut_miss
- nut_loose
- baffle_miss
- baffle_loose
- plate_miss
- plate_loose
- foreign_matter
- component
- tool
synthetic: true
