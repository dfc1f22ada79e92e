"""Where each public file comes from, and its SHA-256."""

from typing import NamedTuple


class Repository(NamedTuple):
    """A folder of a GitHub repository at one commit."""

    folder: str  # under data_home
    root: str  # owner/repository/commit/folder
    checksums: dict[str, str]  # by path under `folder`
    remote: dict[str, str]  # paths under `root`, where they differ from the local ones


V4 = Repository(
    "macaque_v4",
    "cowleygroup/V4_compact_models/f4552ad9d34a466ebc66658f72a08a8e5038f1cf/data_V4_responses",
    {
        "images/images_190923.zip": (
            "e99a4df1c7476bdc4d565ff4408bc421976ecc3a22c41af6bfd0cfbddb508c0c"
        ),
        "images/images_201025.zip": (
            "3abb63679107665eab7220bdeaf7863832a1df943bf3d7792501f5082a55b2e8"
        ),
        "images/images_210322.zip": (
            "a72f357c73381fc6e496403820b38abe38c78b92f6d1c0b7153d6fe6d3986c32"
        ),
        "images/images_210325.zip": (
            "992774eca3508a2ad01accb1a31f5f3e3d90248c49f4eec314f2a915a263e454"
        ),
        "responses_raw/responses_210325.npy": (
            "4008dbbf31a47d9b1b8d8da609f4a7a3433c7071f0e45c611c220b217dd75b76"
        ),
        "responses_repeat_averaged/responses_190923.npy": (
            "741672d36541ce39930c8a3b5bd1cfd33c187aa47b1549c9c5569bc21aa97a28"
        ),
        "responses_repeat_averaged/responses_201025.npy": (
            "f729f3dc0d29aa38bd380c0da9e39aba916f9e2580949929b65d1714e7217a8a"
        ),
        "responses_repeat_averaged/responses_210322.npy": (
            "1d643594633c7ad6d5281147bf1742275135507c8b283550e00e7028c65a5373"
        ),
        "responses_repeat_averaged/responses_210325.npy": (
            "555e67037182611969ab90da291dcc39601de4411f651a64ad60e90572cf59d3"
        ),
    },
    {},
)

_V1_CHECKSUMS = {
    "LFP/elec2.mat": "1266b93d7434767ef7da28fb3ed0a6b4a645e1499300733f4d7e285020e50a70",
    "LFP/elec3.mat": "6edcf2c36668bcd078579ae76fb97e945bd0648bc9677a8337ef28af8fda130c",
    "LFP/elec4.mat": "f4438ba09483dc18f633f06d3d77ddd8882f11208bb7ff26b6340e9f63bc49e7",
    "LFP/elec5.mat": "14f40db9dd34a0701774bee39dd06087f659d983accaeb4b78ecfd0284a0738b",
    "LFP/elec6.mat": "6dd7d6e828a9a520539a6dea0b71bc7dd580396a24595bd2e5e52127da031c7d",
    "LFP/elec7.mat": "34bcbf94d91c186221454a65eda6a4e540bf50b5ef7a13d7a70fc9600d1ecb73",
    "LFP/elec12.mat": "3531ac171a7bb56bac8fa41a4372e5349f6e256efc2318ce107709333c2adbbd",
    "LFP/elec13.mat": "a60496b64c188fbcc564d4059bbff39b3be66aa115b5c66b66f78cb8b6693f37",
    "LFP/elec15.mat": "6e1b52f4908be3c8fdc7eb744dd372b9159e6d0cf6111a97ff16e5f7978955a9",
    "LFP/elec16.mat": "b7a4c68f27f9161a70395301daa86f2d5776f22305222f7be68ffcd6df36e42e",
    "LFP/elec21.mat": "1da3bb7da20c79fd736429bd88637a1caa516e7f78b74d73887fa936d7b20656",
    "LFP/elec22.mat": "2ac8490f635af603d588425ca5497d53c47f915c954dad1e702860953ddd32b8",
    "LFP/elec23.mat": "a58cac8cf7ad31a86e08db2c9cc8419c91e507d52f43378119516d0c494f1755",
    "LFP/elec24.mat": "a933f4e6759588737e78c1d0838b9948ceeac70a45e25e3a2d44f62ab0d2d5e6",
    "LFP/elec25.mat": "8e1f493d4c60dfd37e5c666b3e6dc7b3e66ec7b962dc6ec0b9f2f9577ef1898e",
    "LFP/elec26.mat": "5301e65840964925ece5d014840a620a780c214a83b852045436ea84fdabb1f0",
    "LFP/elec29.mat": "3d3ac3f376b230d33a94320f9831187c6ce279649bc7f66947399c9b031a4add",
    "LFP/elec30.mat": "c3f8f433df14fca6b84f7b7f5274e81ea7c9d969d2a458aa591a7f5997cacb20",
    "LFP/elec31.mat": "73db4121a08d8293a08c688071f4f96b6f7a338793cdfa9166639a56df6e7465",
    "LFP/elec32.mat": "f70a11ed7e8cc654cee85af1b3ebd0e8e6d2d2ee6b68e5f918c518ff2057c781",
    "LFP/elec33.mat": "9a4bdbe9691b6069cc2fef25e051bcd5cb2451f6b7e21f85a1dc248d5612bf28",
    "LFP/elec34.mat": "733e6d9938dfeeae657ebcb4becaeff0f41ac64ffa4b3e059522df02a2da4560",
    "LFP/elec35.mat": "a035da38e9c917935be6f45828ba898d489fe3d3431d5a75c7ff8c4704329943",
    "LFP/elec36.mat": "ce440e6ee42bbae8c96b82c69a962cb5626908bde52417a3988d67d9e72b71d3",
    "LFP/elec40.mat": "b4a495d1ee0f1cc13cf3425e02df33361f54d496cc0f2bd00cff80a1b0cab08b",
    "LFP/elec41.mat": "0c30fd9e2e1e48c857f8bdf5e2b620a308b002a9e2f2b043ce4c97cdabea8b8f",
    "LFP/elec42.mat": "c6dda7aab8f20e38988ff73e06d21d1e572bba09aa05ef256fe2933b6facd5b4",
    "LFP/elec43.mat": "b2b274cd6de4233ff7e94b15e5b2490baff1592f0d879e34919908d2342bb4ab",
    "LFP/elec44.mat": "41aeb4e8dd3fcf697ba5b58a0b45376431c237f2acaa747f0bf453f1b903b57f",
    "LFP/elec45.mat": "25c078cb6a0a1bebf910378799e3533f65b708ca504fb2b680f593b87903393a",
    "LFP/elec46.mat": "4f165e6604ffc3e9763660b3100930c86acbd339b06fa84b0c31b810385fac97",
    "LFP/elec50.mat": "1e81433721afcea1bd4d092619fa42525679d1f3b5e3c6ac489c16294f1fdf1d",
    "LFP/elec52.mat": "84f7bbfac71320e3a79c034745ebcd763680c810388965c238d9403bfb8782ad",
    "LFP/elec53.mat": "4fc3ee9eda3995be732db2b8796db73781677071ae6d3fa85faa72c262e60e95",
    "LFP/elec54.mat": "22f39c3ceaa644c28abac4d0a073141381b4e36a8127f70a1c4d51356415697c",
    "LFP/elec55.mat": "32d2c2afd68173da39fad7378ceb7441996278e5f3b8d354891d29dc3e5c2d16",
    "LFP/elec56.mat": "64914407a7f1207dcbc21a60db896c8de3f3382b9abc030a1f9f8caf95d81dc2",
    "LFP/elec61.mat": "14c3c244a173bb0f19ec43c2634919e1ee929c9f04cd32b35ce7dfe7114d153a",
    "LFP/elec62.mat": "90a188274a109300219247b99670a0b2834723539b6ce95d2c5a3039bdebd7a7",
    "LFP/elec63.mat": "3646b06436c921c75204d522ea7d9ed22a2a760c46a258a635044ff970bff058",
    "LFP/elec64.mat": "e5bcd6f57eaa5195974eeaf15c5e622e23b81e81748b295df2ace1ff6f8e2b05",
    "LFP/elec65.mat": "f8a12b332470fc2e2a3275d3e19e1500843d4811851d0b6ba30bd97c27f8d170",
    "LFP/elec66.mat": "fbc9d297fe2ffd3d2cfaa19564a2eaa7681752e8731d7c4fdb25b29ca1d9ee46",
    "LFP/elec69.mat": "aa5d3ee0731d1adcf357d02706963701d334a71830e8c83bee7775925e4f0613",
    "LFP/elec71.mat": "864030029026826ab4ac30f9a13fac8c7c773c4d8d06d4bebabfc1c902f2cf59",
    "LFP/elec72.mat": "481ca03dafb0c84bc27dfe89038d63654dfe05703bdd265b87497ffbe711ca78",
    "LFP/elec73.mat": "f9c22e4ca8732b3e5579d5e502a1d2a2d5d63a7f3b5679cb1b905498b64523c4",
    "LFP/elec74.mat": "174ae82d7531ba26fade47c951f24fa7234dac140d26a049d8d2d84ebcabd3d9",
    "LFP/elec75.mat": "0832be13216d5d3b16714f43bdb0f41e1c9aba6ed2a8e358fd37dcd8a10d8cea",
    "LFP/elec76.mat": "bc78c2c11e7b56a2f71f44be2497f030ce478c491ef46f0d3d81569bf087a61f",
    "LFP/elec79.mat": "8210b6cabb73a1c442e9f4777900bb22adef2848f17eba048222b84ac745f930",
    "LFP/elec80.mat": "03d54ce01c663f9209b5f18415740fbd66b52305b01a7f060ea1db6cd36cd73e",
    "LFP/elec81.mat": "2e7410dc7b0d8d06e80e0c900a73680900f864792a282f02aa3ba77a5716b812",
    "LFP/elec82.mat": "7d9c8418cf08bb7933eab31a8e5186f9b8784838925aae91ee00d9fcf9246d9f",
    "LFP/elec83.mat": "1d8c491dc4555def90a23d56f509a92de5a9e87bd7de27ccb3d4be2611be103e",
    "LFP/elec84.mat": "3b814a68f3dfbb1aad5841c0b4321995fd448932992aade237921cb9f837351e",
    "LFP/elec85.mat": "9a318f842b80415d2d021b268646522f9850839eb1a50eb41490f24d64ea5e90",
    "LFP/elec86.mat": "d94cfd3e54d0ad0532376135f34a9c827b477344ddaca07300361307d824efa3",
    "LFP/elec89.mat": "31074b04f06ec58ff6273c4e1df8db18109a8fb615af08730957bc3d63fd9f67",
    "LFP/elec90.mat": "c51fd19dc644334ad17e9c20181ed97c5ceee506aa7e46b461803a7df7bfa4e2",
    "LFP/elec91.mat": "6bc5edf0a2d2eeb2d39fcb90e130fe1611e089336bff4fb7293c5eeb86495dd2",
    "LFP/elec92.mat": "841ae9e84fce35e07d73d720d8066644b9d1c959ff310191353eeb2dd735c128",
    "LFP/elec93.mat": "aa116a493b2feb5259038c159dd76e796121297c86ded2e5514ca6cc401010cd",
    "LFP/elec94.mat": "f10e8f0ba394fceadd1be88d164a43a5c327048ff0969044291e9c07c332a389",
    "LFP/elec95.mat": "fb5db68cec44ad9d40ac5ab487bb794ccadace5b498d77d52f0fff33cc87a8a6",
    "LFP/lfpInfo.mat": "9ae32d1a8fa5aa22beb444a6cdefba352a5233d25c224abf65749af294a00b75",
    "badTrials.mat": "610749d6beb1b5d3cd2219ff81633b132959f3f30a42ab74cb5f8341e7104073",
    "parameterCombinations.mat": "3d3c5ad660c24ed0cef9ef2685aff9e6b9f29faa1f95c26d19cee8aafc986637",
}

V1_LFP = Repository(
    "macaque_v1_lfp",
    "RKrishnakumaran/GammaHarmonicsProject-HuesDataset/da3bd7e1dc4aaa410ab825caa2d35ff96a4ebe47/"
    "SForiAchro/data/alpa/Microelectrode/301215/GRF_005",
    _V1_CHECKSUMS,
    {name: f"segmentedData/{name}" for name in _V1_CHECKSUMS}
    | {"parameterCombinations.mat": "extractedData/parameterCombinations.mat"},
)
