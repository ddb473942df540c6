"""The sentences that the text examples use as samples."""

SENTENCES = [
    "The ferry leaves at seven, so we should be at the harbour by half past six.",
    "Rain again.",
    "After three years of drought, the reservoir north of the city is finally more than half full.",
    "Could you send me last quarter's invoices before Friday?",
    "She tuned the cello, opened the window, and played until the neighbours' lights went out one by one.",
    "The patch fixes a crash that occurred when the configuration file was empty or missing.",
    "I would not recommend this kettle: the lid broke within a week, and the shop never answered my emails.",
    "Honeybees tell each other where flowers are by dancing, and the angle of the dance gives the direction "
    "relative to the sun, while its length gives the distance.",
]

# To check a result on.
UNSEEN = [
    "Please water the tomatoes twice a day while we are away.",
    "No refunds.",
    "The committee postponed its vote until the auditors had finished their report on the bridge.",
    "Why does my laptop forget the wireless password after every update?",
    "Add 250 g of flour, a pinch of salt and two eggs, then knead for ten minutes.",
    "The goalkeeper saved a penalty in the last minute, and the visitors held on for a draw.",
    "Glaciers carve wide valleys because ice drags stones along the whole floor, where a river cuts only its own bed.",
    "What a wonderful little hotel!",
]
